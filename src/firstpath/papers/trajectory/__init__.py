"""Poulose and Han (2020): from ranges to position with an LSTM."""
