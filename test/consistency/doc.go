// Package consistency tests the cache's promises on a fleet of real processes,
// under faults. It holds only tests; docs/faults.md describes them.
package consistency
