"""Networks that give positions in place of the tracker."""
