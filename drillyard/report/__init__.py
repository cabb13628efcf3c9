"""One self-contained HTML page about runs of Drillyard and of `mlagents-learn`."""
