"""How soon the unattended loop recovers from a change in fraud, and how often it is fooled."""
