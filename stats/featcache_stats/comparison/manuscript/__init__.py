"""What a journal takes: figures, tables, the Methods text and checklists, from a finished comparison."""
