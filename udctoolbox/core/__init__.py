"""What every other package builds on: components, model files, files, devices, seeding and the console."""
