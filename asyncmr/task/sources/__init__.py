"""Where a stage's records come from. Each source also tells which record is in hand, for errors."""
