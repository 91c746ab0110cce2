-- Both tables are unlogged, which keeps them out of a publication FOR ALL TABLES.
-- A crash or a failover empties them, and the refresher then finds its stamps gone.
-- Neither has a unique index, which a restore of their rows could violate.
-- Vacuum must not truncate them, because its lock would cancel queries on a standby.
-- Each loses the prefix new_ once its name is free.
create unlogged table {schema}.new_outbox (
	xid bigint not null default pg_current_xact_id()::text::bigint,
	-- A sequence would change what the writer's lastval() returns.
	id bigint not null default date_part('epoch', clock_timestamp()) * 1e6,
	-- An announced key, as the text of its parts. NULL invalidates every key.
	dataset text collate "C",
	key text[],
	-- Or a write to a table, and the datasets that have yet to apply it.
	datasets text[] collate "C",
	source text,
	event text,
	changed text[],
	old_values jsonb,
	new_values jsonb
) with (vacuum_truncate = false, toast.vacuum_truncate = false);
create index outbox_position on {schema}.new_outbox (xid, id);
-- This applies only while a watched table has row-level security.
create policy drainers on {schema}.new_outbox using ((select has_table_privilege('{schema}.new_outbox'::regclass, 'delete')));

create unlogged table {schema}.new_datasets (
	name text not null,
	owner text, -- the fleet that drains the dataset's changes
	claimed timestamptz,
	stamp text, -- the state of the database that the fleet last saw
	dropped bigint, -- the value of that sequence that it last saw
	doubted bigint[], -- transactions that may commit changes which the outbox lacks
	repair text, -- what the fleet must still do to its cache because of a gap
	filter uuid, -- the Bloom filter that may be trusted, if any
	filter_renewed timestamptz
) with (vacuum_truncate = false, toast.vacuum_truncate = false);

-- A sequence can be set again and again, and leaves no dead rows.
create sequence {schema}.pulse; -- the second in which a fleet last held the feed, and nine digits that name the fleet
create sequence {schema}.dropped; -- the microsecond in which a change was last left out

-- Default privileges are meant for the user's own tables. With TRIGGER or CREATE, a role could have its code run as this one.
for statement in
	select format('revoke all on %s from %s', c.oid::regclass, coalesce(nullif(grantee, 0)::regrole::text, 'public'))
	from pg_class c, aclexplode(relacl)
	where relnamespace = to_regnamespace({schema_text}) and relname not in ('outbox', 'datasets') and grantee <> relowner
	union
	select format('revoke %s on schema {schema} from %s cascade', privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'public'))
	from pg_namespace, aclexplode(nspacl)
	where oid = to_regnamespace({schema_text}) and grantee <> nspowner and (held is null or privilege_type = 'CREATE')
loop
	execute statement;
end loop;
grant select on {schema}.pulse, {schema}.dropped to public;
if held is null then
{rename}
end if;
