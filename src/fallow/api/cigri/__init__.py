"""CiGri's view of the campaigns that came from a JDL: its numbers, words and JSON shapes.

Its commands and its REST routes both show these documents. Links start with `base`, the prefix of the routes.
"""
