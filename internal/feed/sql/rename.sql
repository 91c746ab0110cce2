alter table {schema}.new_outbox rename to outbox;
alter table {schema}.new_datasets rename to datasets;
