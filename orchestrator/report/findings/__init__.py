"""These modules assemble a finding, once, from the typed answers of an investigation."""
