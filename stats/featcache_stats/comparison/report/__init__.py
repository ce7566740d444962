"""Drawing a comparison and writing its folder. Nothing here fits or tests anything."""
