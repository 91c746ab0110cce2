-- Both tables are unlogged, which keeps them out of a publication FOR ALL TABLES.
-- A crash or a failover empties them, and the refresher then finds its stamps gone.
create schema {schema};

{outbox}
alter table {schema}.new_outbox rename to outbox;

create unlogged table {schema}.datasets (
	name text primary key,
	owner text, -- the fleet that drains the dataset's changes
	claimed timestamptz,
	stamp text, -- the state of the database that the fleet last saw
	repair text, -- what the fleet must still do to its cache because of a gap
	filter uuid, -- the Bloom filter that may be trusted, if any
	filter_renewed timestamptz
);
