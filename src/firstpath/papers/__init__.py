"""The two published studies, as recipes over the simulator, the networks and the solvers."""
