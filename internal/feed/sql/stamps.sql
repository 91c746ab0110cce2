-- Returns a stamp for the server, each relation ($1) and, if $3, the users' functions. A
-- stamp changes with anything that can change a query's result without firing a trigger.
-- whole says that a relation's triggers, whose names start with $2, see every write.
-- One that was installed as ALWAYS has an argument, and must still be so.
-- Nothing here locks a user's table.
select '', concat_ws(' ', extract(epoch from pg_postmaster_start_time()),
	(select oid from pg_database where datname = current_database()),
	(select relfilenode from pg_class where oid = to_regclass($4::text)),
	(select concat_ws(' ', count(*), sum(xmin::text::bigint)) from pg_enum)), true
union all
select wanted.name, coalesce(found.stamp, ''), coalesce(found.whole, false)
from unnest($1::text[], $2::text[]) as wanted(name, trigger), lateral (
	with recursive tree(oid, attached) as (
		select to_regclass(wanted.name)::oid, ''
		union select inhrelid, i.xmin::text from pg_inherits i join tree on inhparent = tree.oid)
	select string_agg(concat_ws(' ', c.oid, c.xmin, c.relfilenode, attached, pg_table_is_visible(c.oid), triggers.stamp,
			-- A column's stamp covers the fields of a type that a user defined.
			array(select concat(a.xmin, case when atttypid >= 16384 then array(
					select member.xmin::text from pg_type declared join pg_type t on t.oid in (declared.oid, declared.typelem, declared.typbasetype)
						join pg_attribute member on member.attrelid = t.typrelid
					where declared.oid = a.atttypid order by 1) end)
				from pg_attribute a where attrelid = c.oid and attnum > 0 order by attnum),
			array(select xmin::text from pg_rewrite where ev_class = c.oid order by oid),
			array(select xmin::text from pg_policy where polrelid = c.oid order by oid),
			row_security_active(c.oid)), ',' order by c.oid, attached) as stamp,
		bool_and(wanted.trigger = '' or relkind in ('r', 'p') and triggers.firing = 1 + (attached = '')::int) as whole
	from tree join pg_class c using (oid), lateral (
		select array_agg(concat_ws('.', t.oid, t.xmin, (select xmin from pg_proc where oid = tgfoid)) order by t.oid) as stamp,
			count(*) filter (where tgenabled = 'A' or tgenabled = 'O' and tgnargs = 0 and not exists (
				select from pg_subscription_rel where srrelid = c.oid or srrelid in (select relid from pg_partition_ancestors(c.oid)))) as firing
		from pg_trigger t where tgrelid = c.oid and tgname::text in (wanted.trigger || '_row', wanted.trigger || '_statement')) as triggers
	where relpersistence <> 't') as found
union all
-- The catalog does not say which functions a function calls, so all of them count.
select '()', concat_ws(' ', count(*), sum(xmin::text::bigint)), true from pg_proc
where $3::bool and oid >= 16384 and pronamespace not in (select oid from pg_namespace where nspname ~ '^(pg_temp_|everwarm_feed_)')
