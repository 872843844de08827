"""Model files and encoder mappings: versioned, with no pickle and no training rows."""
