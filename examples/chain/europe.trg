# Overrides both of the report's params.
Read\ from\ File=file:data/late-orders.csv
region=eu
