"""Turns what a user asks for into a plan: lists the inputs, cuts them into tasks, and builds the stages."""
