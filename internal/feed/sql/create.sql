-- Both tables are unlogged, which keeps them out of a publication FOR ALL TABLES.
-- A crash or a failover empties them, and the refresher then finds its stamps gone.
create schema {schema};

create unlogged table {schema}.outbox (
	xid bigint not null default pg_current_xact_id()::text::bigint,
	id bigint generated always as identity (cache 100),
	-- An announced key, as the text of its parts. NULL invalidates every key.
	dataset text collate "C",
	key text[],
	-- Or a write to a table, and the datasets that have yet to apply it.
	datasets text[] collate "C",
	source text,
	event text,
	changed text[],
	old_values jsonb,
	new_values jsonb,
	primary key (xid, id)
);

create unlogged table {schema}.datasets (
	name text primary key,
	owner text, -- the fleet that drains the dataset's changes
	claimed timestamptz,
	stamp text, -- the state of the database that the fleet last saw
	repair text, -- what the fleet must still do to its cache because of a gap
	filter uuid, -- the Bloom filter that may be trusted, if any
	filter_renewed timestamptz
);
