-- Returns a stamp for the server, each relation ($1) and each other object ($3). A
-- stamp changes with anything that can change a query's result without firing a trigger.
-- whole says that a relation's triggers, whose names start with $2, see every write.
-- One that was installed as ALWAYS has an argument, and must still be so.
-- Nothing here locks a user's table.
select '', concat_ws(' ', extract(epoch from pg_postmaster_start_time()),
	(select oid from pg_database where datname = current_database()),
	(select relfilenode from pg_class where oid = to_regclass($4::pg_catalog.text)),
	(select concat_ws(' ', count(*), sum(xmin::text::bigint)) from pg_enum)), true
union all
select wanted.name, coalesce(found.stamp, ''), coalesce(found.whole, false)
from unnest($1::pg_catalog.text[], $2::pg_catalog.text[]) as wanted(name, trigger), lateral (
	with recursive tree(oid, attached) as (
		select to_regclass(wanted.name)::oid, ''
		union select inhrelid, i.xmin::text from pg_inherits i join tree on inhparent = tree.oid)
	select string_agg(concat_ws(' ', c.oid, c.xmin, c.relfilenode, attached, triggers.stamp,
			-- A column's stamp covers the fields of a type that a user defined.
			array(select concat(a.xmin, case when atttypid >= 16384 then array(
					select member.xmin::text from pg_type declared join pg_type t on t.oid in (declared.oid, declared.typelem, declared.typbasetype)
						join pg_attribute member on member.attrelid = t.typrelid
					where declared.oid = a.atttypid order by 1) end)
				from pg_attribute a where attrelid = c.oid and attnum > 0 order by attnum),
			array(select xmin::text from pg_rewrite where ev_class = c.oid order by oid),
			array(select xmin::text from pg_policy where polrelid = c.oid order by oid),
			row_security_active(c.oid),
{visible}
		), ',' order by c.oid, attached) as stamp,
		bool_and(wanted.trigger = '' or relkind in ('r', 'p') and triggers.firing = 1 + (attached = '')::int) as whole
	from tree join pg_class c using (oid), lateral (
		select array_agg(concat_ws('.', t.oid, t.xmin, (select xmin from pg_proc where oid = tgfoid)) order by t.oid) as stamp,
			count(*) filter (where tgenabled = 'A' or tgenabled = 'O' and tgnargs = 0 and not exists (
				select from pg_subscription_rel where srrelid = c.oid or srrelid in (select relid from pg_partition_ancestors(c.oid)))) as firing
		from pg_trigger t where tgrelid = c.oid and tgname::text in (wanted.trigger || '_row', wanted.trigger || '_statement')) as triggers
	where relpersistence <> 't') as found
union all
select object, coalesce(case
	-- The catalog does not say which functions a function calls, so all of them count.
	when object = 'some function' then (select concat_ws(' ', count(*), sum(xmin::text::bigint)) from pg_proc
		where oid >= 16384 and pronamespace not in (select oid from pg_namespace where nspname ~ '^(pg_temp_|everwarm_feed_)'))
	when object = 'some cast' then array(select oid from pg_cast where oid >= 16384 and greatest(castsource, casttarget) < 16384 order by 1)::text
	when object = 'some text search configuration' then (select concat_ws(' ', count(*), sum(xmin::text::bigint)) from (
		select xmin from pg_ts_config union all select xmin from pg_ts_config_map union all select xmin from pg_ts_dict) as defined)
	when kind = 'function' then array(select concat_ws('.', p.oid, p.xmin) from pg_proc p join pg_namespace n on n.oid = pronamespace
		where proname = qualified[2] and p.oid >= 16384 and nspname = any (schemas) and (nspname = qualified[1] or 16384 > all (proargtypes))
		order by array_position(schemas, nspname), p.oid)::text
	when kind = 'operator' then array(select concat_ws('.', o.oid, o.xmin) from pg_operator o join pg_namespace n on n.oid = oprnamespace
		where oprname = qualified[2] and o.oid >= 16384 and (nspname = qualified[1] or nspname = any (schemas) and greatest(oprleft, oprright) < 16384)
		order by array_position(schemas, nspname), o.oid)::text
	when kind = 'collation' then (select concat_ws('.', oid, xmin) from pg_collation where oid = to_regcollation(name))
	when kind = 'type' then array(select concat_ws('.', t.oid, t.xmin, nspname = any (schemas),
			array(select xmin::text from pg_attribute where attrelid = typrelid and attnum > 0 order by attnum),
			array(select xmin::text from pg_constraint where contypid = t.oid order by oid),
			(select sum(objid::bigint) from pg_depend where refclassid = 'pg_type'::regclass and refobjid = t.oid
				and classid in ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_cast'::regclass)))
		from pg_type t join pg_namespace n on n.oid = typnamespace
		where typname = qualified[2] and nspname = any (schemas || qualified[1]) order by array_position(schemas, nspname), t.oid)::text
	-- A default reaches only new sessions, and a reloaded configuration file reaches all.
	when kind = 'setting' then current_setting(name) || array(select value from pg_db_role_setting, unnest(setconfig) as value
		where starts_with(value, name || '=') and setdatabase in (0, (select oid from pg_database where datname = current_database()))
			and setrole in (0, (select oid from pg_roles where rolname = session_user)) order by setdatabase, setrole)::text
	else rights end, ''), true
from unnest($3::pg_catalog.text[]) as object,
{object}
