"""What both benchmarks need: builds, processes, models and sample photos."""
