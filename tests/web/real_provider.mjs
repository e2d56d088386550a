// The oidc-provider package as it comes, with its development sign-in form and one client.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "inbox", client_secret: "shh", redirect_uris: [process.argv[2]] }],
    claims: { email: ["email", "email_verified"], profile: ["roles"] },
    findAccount: (_, id) => ({
      accountId: id,
      claims: () => ({ sub: id, email: `${id}@example.com`, email_verified: true, roles: ["supervisor"] }),
    }),
  });
  server.on("request", provider.callback());
  console.log(`issuer ${issuer}`);
});
