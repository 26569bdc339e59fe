"""Choosing, pairing and comparing stored runs; claims, plans and publishing."""
