"""Converting what format 1 stored. Both formats are spelled out here, so that later code cannot change a migration."""
