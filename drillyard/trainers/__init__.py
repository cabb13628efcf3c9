"""The algorithms. A policy acts; an optimizer learns from chunks and owns the critics."""
