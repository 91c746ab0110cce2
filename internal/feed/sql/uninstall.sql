unwanted := array(select oid from pg_proc where pronamespace = to_regnamespace({schema_text}) and prorettype = 'trigger'::regtype order by proname);
{drop}
{lock_own}
drop schema if exists {schema} cascade;
