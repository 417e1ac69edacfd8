import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpsConfigurator;
import com.sun.net.httpserver.HttpsServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;
import java.util.HexFormat;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;

/** Answers each HTTPS request with the HMAC of its body, under the key in SIGNING_KEY. */
public class Signer {
    public static void main(String[] arguments) throws Exception {
        String key = System.getenv("SIGNING_KEY");
        if (key == null) {
            System.err.println("usage: SIGNING_KEY=... java Signer PORT KEY.pem CERTIFICATE.pem");
            System.exit(2);
        }
        var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
        var context = tlsContext(Path.of(arguments[1]), Path.of(arguments[2]));
        var mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key.getBytes(UTF_8), mac.getAlgorithm()));

        var server = HttpsServer.create(address, 0);
        server.setHttpsConfigurator(new HttpsConfigurator(context));
        server.createContext("/sign", exchange -> sign(exchange, mac));
        server.start(); // with one thread, so requests can share the Mac
        System.out.println("listening on port " + address.getPort());
    }

    static void sign(HttpExchange exchange, Mac mac) throws IOException {
        try (exchange) {
            byte[] tag = mac.doFinal(exchange.getRequestBody().readAllBytes());
            byte[] answer = (HexFormat.of().formatHex(tag) + "\n").getBytes(UTF_8);
            exchange.sendResponseHeaders(200, answer.length);
            exchange.getResponseBody().write(answer);
        }
    }

    static SSLContext tlsContext(Path keyFile, Path certificateFile)
            throws GeneralSecurityException, IOException {
        byte[] der = Base64.getMimeDecoder().decode(Files.readString(keyFile).split("-----")[2]);
        var key = KeyFactory.getInstance("EC").generatePrivate(new PKCS8EncodedKeySpec(der));
        var store = KeyStore.getInstance("PKCS12");
        var noPassword = new char[0];
        store.load(null, null);
        try (var pem = Files.newInputStream(certificateFile)) {
            Certificate[] chain = {CertificateFactory.getInstance("X.509").generateCertificate(pem)};
            store.setKeyEntry("server", key, noPassword, chain);
        }
        var managers = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
        managers.init(store, noPassword);
        var context = SSLContext.getInstance("TLS");
        context.init(managers.getKeyManagers(), null, null);
        return context;
    }
}
