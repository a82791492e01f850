"""The physical and learned stages that generators are made of."""
