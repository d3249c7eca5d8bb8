"""Pace a real program.

The caller's process (`launch`) starts a *pacer*, which starts the program, reads its sensor and holds its cap. If the
caller dies, the pacer lets the program go. If the pacer dies, a *guard* shell does. The pacer's modules import little,
since its start-up counts against the deadline.
"""
