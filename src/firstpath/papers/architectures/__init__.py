"""The networks of `train --architecture`, their one training loop, and the search for their hyperparameters."""
