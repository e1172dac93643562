"""Setting up a site: planning the anchors and surveying them."""
