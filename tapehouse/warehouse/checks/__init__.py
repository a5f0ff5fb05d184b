"""Finds holes and faults in the data held. `report.check` runs them all."""
