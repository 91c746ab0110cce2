with recursive named(oid) as (
	select distinct unnest(string_to_array($1::text, ',')::oid[])
), family(root, member) as (
	-- A query of a table also reads its partitions and children.
	select oid, oid from named
	union
	select root, inhrelid from family join pg_inherits on inhparent = member
), not_null as (
	-- A foreign table does not enforce NOT NULL. Since Postgres 18, the constraint may also be NOT VALID.
	select root, own.attnum
	from family
	join pg_class c on c.oid = member
	join pg_attribute own on own.attrelid = root and own.attnum > 0 and own.attnotnull
	left join pg_attribute a on a.attrelid = member and a.attname = own.attname
	group by root, own.attnum
	having bool_and(a.attnotnull is true and c.relkind in ('r', 'p') and not exists (
		select from pg_constraint where conrelid = member and contype = 'n' and a.attnum = any(conkey) and not convalidated))
)
select json_build_object(
	'NotNull', (select json_object_agg(root, numbers) from (select root, array_agg(attnum) as numbers from not_null group by root) as tables),
	'Flat', (select json_object_agg(attrelid, numbers) from (
		select attrelid, array_agg(attnum) as numbers from pg_attribute join named on oid = attrelid where attndims = 1 group by attrelid) as tables),
	'BuiltIns', (select json_object_agg(oid, json_build_object('Name', proname, 'Types', (prorettype || proargtypes::oid[])::bigint[]))
		from pg_proc join named using (oid) where oid < 16384))::text
