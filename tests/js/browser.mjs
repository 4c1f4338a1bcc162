// Uses the catalog's page in headless Chromium, and prints what a person would have seen.
// Usage: node browser.mjs <Chromium's path> <URL> <words> <tag>
import { chromium } from 'playwright-core';

const [executablePath, url, words, tag] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'] });
const seen = { incidents: [], searches: [], views: [] };

async function open(options) {
  const page = await browser.newPage(options);
  page.on('dialog', (dialog) => seen.incidents.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on('console', (message) => seen.incidents.push(`console: ${message.text()}`));
  page.on('request', (request) => request.isNavigationRequest() || seen.incidents.push(`request: ${request.url()}`));
  await page.goto(url);
  return page;
}

const page = await open({});
const after = async (action) => {
  await Promise.all([page.waitForEvent('load'), action()]);
  seen.searches.push(await page.locator('h2 > a > bdi').allTextContents());
};
await page.getByRole('searchbox').fill(words);
await after(() => page.keyboard.press('Enter'));
await after(() => page.getByRole('navigation').getByRole('link', { name: tag }).click());
await after(() => page.getByRole('article').getByRole('link', { name: 'money' }).click());
await after(() => page.getByRole('link', { name: 'Show all' }).click());

// The second view is without the Content-Security-Policy, which must not be all that holds.
for (const options of [{ colorScheme: 'light' }, { colorScheme: 'dark', viewport: { width: 320, height: 640 }, bypassCSP: true }]) {
  const view = await open(options);
  seen.views.push(await view.evaluate(() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    for (const details of all('details')) details.open = true;
    return {
      background: getComputedStyle(document.body).backgroundColor,
      overflows: [document.documentElement, ...all('article')].some((element) => element.scrollWidth > element.clientWidth),
      elements: [...new Set(all('main *').map((element) => element.localName))],
      attributes: [...new Set(all('main *').flatMap((element) => element.getAttributeNames()))],
      links: all('a').map((link) => link.href),
      text: document.body.innerText,
      commands: all('pre.curl').map((pre) => pre.innerText),
      configs: all('pre.mcp').map((pre) => pre.innerText),
    };
  }));
}
await browser.close();
console.log(JSON.stringify(seen));
