"""From what the user gives as a side to the cells that stand for it."""
