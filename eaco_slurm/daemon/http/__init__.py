"""The routes. They read the frozen view of the last cycle."""
