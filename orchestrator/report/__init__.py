"""From findings and the store to text, the site and the other formats. What they share lies here."""
