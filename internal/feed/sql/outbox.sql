-- It takes the name outbox once that is free.
create unlogged table {schema}.new_outbox (
	xid bigint not null default pg_current_xact_id()::text::bigint,
	id bigint not null default {next_id},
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
	constraint outbox_order primary key (xid, id)
);
