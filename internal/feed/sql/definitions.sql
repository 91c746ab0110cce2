-- Returns all that a plan depends on of each relation ($1) and function ($2). It holds
-- no OID, so a plan that was made on one database is known to fit its copies.
select name, coalesce((
	select concat_ws(' ', relkind, pg_table_is_visible(c.oid), row_security_active(c.oid), pg_get_viewdef(c.oid),
		array(select concat_ws(' ', attname, format_type(atttypid, null), nullif(attcollation, 0)::regcollation, attgenerated,
				(select pg_get_expr(adbin, adrelid) from pg_attrdef where adrelid = attrelid and adnum = attnum and attgenerated = 'v'))
			from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped order by attname),
		array(select pg_get_expr(polqual, polrelid) from pg_policy where polrelid = c.oid and relrowsecurity order by polname))
	from pg_class c where oid = to_regclass(name)), '')
from unnest($1::text[]) as name
union all
select name || '()', array(select concat(provolatile, proisstrict) from pg_proc
	where proname = (parse_ident(name))[2]::name and pronamespace = to_regnamespace(quote_ident((parse_ident(name))[1])) order by 1)::text
from unnest($2::text[]) as name
