"""What any program needs: files, processes, the console, seeds and users' own code."""
