-- Returns all that a plan depends on of each relation ($1) and each other object ($2). It holds
-- no OID, so a plan that was made on one database is known to fit its copies.
select name, coalesce((
	select concat_ws(' ', relkind, row_security_active(c.oid), pg_get_viewdef(c.oid), case when relkind = 'v' then reloptions end,
		case when relrowsecurity then concat(relforcerowsecurity, relowner::regrole) end,
		array(select concat_ws(' ', attname, format_type(atttypid, null), nullif(attcollation, 0)::regcollation, attgenerated,
				(select pg_get_expr(adbin, adrelid) from pg_attrdef where adrelid = attrelid and adnum = attnum and attgenerated = 'v'))
			from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped order by attname),
		array(select concat(polcmd, pg_get_expr(polqual, polrelid)) from pg_policy where polrelid = c.oid and relrowsecurity order by polname),
{visible}
	) from pg_class c where oid = to_regclass(name)), '')
from unnest($1::pg_catalog.text[]) as name
union all
select object, coalesce(case
	when object = 'some cast' then array(select concat_ws(' ', castsource::regtype, casttarget::regtype, castfunc::regprocedure, castcontext, castmethod)
		from pg_cast where oid >= 16384 and greatest(castsource, casttarget) < 16384 order by 1)::text
	when kind = 'operator' then array(select concat_ws(' ', nspname = any (schemas), o.oid::regoperator, oprcode::regprocedure, oprcanmerge, oprcanhash)
		from pg_operator o join pg_namespace n on n.oid = oprnamespace
		where oprname = qualified[2] and o.oid >= 16384 and (nspname = qualified[1] or nspname = any (schemas) and greatest(oprleft, oprright) < 16384)
		order by array_position(schemas, nspname), 1)::text
	when kind = 'collation' then (select collisdeterministic::text from pg_collation where oid = to_regcollation(name))
	when kind = 'function' then array(
		select concat_ws(' ', nspname = any (schemas), p.oid::regprocedure, case when prosecdef then proowner::regrole end,
			case when prokind <> 'a' then pg_get_functiondef(p.oid) end,
			(select array[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn] from pg_aggregate where aggfnoid = p.oid))
		from pg_proc p join pg_namespace n on n.oid = pronamespace
		where proname = qualified[2] and p.oid >= 16384 and (nspname = qualified[1] or nspname = any (schemas) and 16384 > all (proargtypes))
		order by array_position(schemas, nspname), 1)::text
	when kind = 'type' then array(
		select concat_ws(' ', nspname = any (schemas), t.oid::regtype, typtype, typbasetype::regtype,
			array(select atttypid::regtype from pg_attribute where attrelid = typrelid and attnum > 0 order by attname),
			array(select concat_ws(' ', pg_describe_object(classid, objid, 0), castfunc::regprocedure, castcontext, castmethod)
				from pg_depend left join pg_cast on classid = 'pg_cast'::regclass and pg_cast.oid = objid
				where refclassid = 'pg_type'::regclass and refobjid = t.oid
					and classid in ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_cast'::regclass) order by 1))
		from pg_type t join pg_namespace n on n.oid = typnamespace
		where typname = qualified[2] and nspname = any (schemas || qualified[1]) order by array_position(schemas, nspname), 1)::text
	when object = 'setting standard_conforming_strings' then current_setting(name)
	-- The role that installs need not be the one that loads. Nothing else changes a plan.
	when kind <> 'this' then rights end, '')
from unnest($2::pg_catalog.text[]) as object,
{object}
