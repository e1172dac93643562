"""What training learns of one site."""
