"""Gao, Zeng, Wang and Su (2020): from the CIR to ranging error, then weighted least squares."""
