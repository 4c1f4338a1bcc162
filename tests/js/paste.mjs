// Goes to each agent's own page in headless Chromium, copies each call there with the keyboard alone, and
// prints what the clipboard then has, with what the page says beside it.
// Usage: node paste.mjs <Chromium's path> <the catalog's URL>
import { chromium } from 'playwright-core';

const [executablePath, url] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1 , EXCLUDE localhost'] });
const context = await browser.newContext({ permissions: ['clipboard-read', 'clipboard-write'] });
const page = await context.newPage();
const copied = [];

async function copyAll(agent) {
  for (let left = await page.locator('pre:visible').count(), tabs = 0; left > 0; tabs++) {
    if (tabs > 500) throw new Error(`the keyboard does not reach each call of ${agent}`);
    await page.keyboard.press('Tab');
    const about = await page.evaluate(() => {
      const pre = document.activeElement.closest('pre');
      return pre && { kind: pre.classList[0], label: pre.parentElement.querySelector('p').innerText, hint: pre.previousElementSibling.innerText };
    });
    if (!about) continue;
    await page.keyboard.press('Control+A');
    await page.keyboard.press('Control+C');
    copied.push({ agent, ...about, text: await page.evaluate(() => navigator.clipboard.readText()) });
    left--;
  }
}

await page.goto(url);
const links = await page.locator('h2 a').evaluateAll((all) => all.map((link) => link.href));
await page.keyboard.press('Tab'); // to the configs for all agents
await page.keyboard.press('Enter');
await copyAll('');
for (const link of links) {
  await page.goto(link);
  await copyAll(new URL(link).searchParams.get('agent'));
}
await browser.close();
console.log(JSON.stringify(copied));
