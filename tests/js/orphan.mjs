// Ends a script that tests share when its input closes, so that a test that panics leaves none behind.
process.stdin.on('end', () => process.exit()).resume();
