"""Environments of every kind, behind one pool that speaks in Steps and Actions."""
