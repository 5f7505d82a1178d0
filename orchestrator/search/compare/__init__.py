"""These modules say whether two measurements differ by more than their noise. They are imported only when needed."""
