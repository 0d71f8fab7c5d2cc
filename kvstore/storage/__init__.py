"""The store on disk: segments, the catalog, commits and verification."""
