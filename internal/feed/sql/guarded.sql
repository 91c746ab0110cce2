declare
	usual_path constant pg_catalog.text := pg_catalog.current_setting('search_path');
	usual_timeout constant pg_catalog.text := pg_catalog.current_setting('lock_timeout');
	usual_jit constant pg_catalog.text := pg_catalog.current_setting('jit');
begin
-- On the session's path, another role's function or operator could take the place of a built-in one.
perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true), pg_catalog.set_config('jit', 'off', true);
do {block};
perform set_config('lock_timeout', usual_timeout, true), set_config('jit', usual_jit, true), set_config('search_path', usual_path, true);
end
