"""The way of `from_torch` and of files, which goes through an ExportedProgram."""
