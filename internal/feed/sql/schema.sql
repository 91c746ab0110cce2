-- Describes the feed's schema, named $1, from the catalog alone, since any role may have made it.
-- A role that has all of this one's rights gains nothing if we run its code.
select coalesce(obj_description(n.oid, 'pg_namespace'), ''), nspowner::regrole::text,
	pg_has_role(nspowner, current_user, 'usage'),
	coalesce((select split_part(prosrc, '$plans$', 2) from pg_proc where pronamespace = n.oid and proname = 'plans' and pronargs = 0), '')
from pg_namespace n where n.oid = to_regnamespace($1::text)
