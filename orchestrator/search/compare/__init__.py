"""Whether two measurements differ by more than their noise. These modules are imported only when needed."""
