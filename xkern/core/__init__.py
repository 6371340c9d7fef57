"""Arrays, types, layouts and the life of a call: what every family and both back ends share."""
