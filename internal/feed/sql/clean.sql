-- Takes the removed datasets off the outbox rows of the transactions from pending on.
delete from {schema}.outbox where xid >= pending and coalesce(datasets, array[dataset]) <@ removed;
update {schema}.outbox set datasets = array(select unnest(datasets) except select unnest(removed)) where xid >= pending and datasets && removed;
