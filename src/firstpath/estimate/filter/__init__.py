"""One hypothesis's Kalman filter: predict, linearise, ask the noise policy, update."""
