"""What this machine and its clusters allow, and what to do about the rest."""
